"""How subset expansion finds its terms and their coefficients."""
