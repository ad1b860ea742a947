"""Speed and memory. Run each from the repository's root: python -m benchmarks.<name>"""
