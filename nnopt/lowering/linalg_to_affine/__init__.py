"""nn-linalg-to-affine: scheduled nests become loops over register tiles."""
