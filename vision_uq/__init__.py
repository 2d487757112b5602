"""Segmentation and camera relocalisation that say how sure they are, by Monte Carlo dropout.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that loading a model does not bring in
the libraries that training needs.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
