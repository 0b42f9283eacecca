"""From raw bounds and held-out errors to intervals that cover their level."""
