"""Dimensions, and what is made of them: guards, tensor types and signatures."""
