"""The certificate that the server presents: the operator's, or one from an authority of its own."""
