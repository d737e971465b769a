"""The intermediate representation that every stage shares: scalar expressions, buffers and statements."""
