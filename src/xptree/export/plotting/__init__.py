"""Tree visualization: matplotlib, Graphviz and HTML."""
