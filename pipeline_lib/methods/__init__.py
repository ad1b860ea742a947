"""Methods as functions of arrays, with no pipeline around them. They need torch, numpy and scipy alone."""
