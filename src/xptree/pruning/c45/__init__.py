"""C4.5's post-processing, as in Weka's J48: collapsing, then error-based pruning."""
