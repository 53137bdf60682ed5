"""Two ways of training that must agree within one stack."""
