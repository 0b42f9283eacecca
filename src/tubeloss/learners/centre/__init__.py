"""The point prediction of the default learner: several members, stacked."""
