"""Compiled conversion of `UnorderedNodes` to `TreeArrays`."""
