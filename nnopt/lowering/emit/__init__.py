"""The toolkit that every lowering pass writes its ops with."""
