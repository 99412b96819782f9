"""What every layer shares: errors, settings, dimensions, signatures and CPU facts. Imports no xDSL."""
