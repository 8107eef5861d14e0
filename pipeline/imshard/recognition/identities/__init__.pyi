from . import hamming as hamming, verification as verification
