"""What the rules run: for each, its typed settings and a function from input files to output files."""
