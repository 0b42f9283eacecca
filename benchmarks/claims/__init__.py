"""The paper's claims, each rerun against its baselines."""
