"""The compiled code of CART and forests."""
