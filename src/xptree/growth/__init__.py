"""The level-wise builder. CART, ID3, C4.5 and forests are configurations of it."""

from xptree.growth.grower import Grower, TreeConfig
from xptree.growth.profile import Profile
from xptree.growth.sample import Sample, create_full_sample

__all__ = ["Grower", "Profile", "Sample", "TreeConfig", "create_full_sample"]
