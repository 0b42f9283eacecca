"""Time and memory of every interface, beside the fastest peer."""
