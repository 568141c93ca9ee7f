"""Methods that know the marking, and so are independent by construction."""
