from . import new_images as new_images
