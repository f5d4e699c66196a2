"""Files of cases in, hashed cases out."""
