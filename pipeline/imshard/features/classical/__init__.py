"""Colour, texture and shape descriptors, which download nothing."""

CLASSICAL: dict[str, str] = {
    "hsv": f"{__name__}.hsv:HsvHistogram",
    "colour_moments": f"{__name__}.colour_moments:ColourMoments",
    "colour_layout": f"{__name__}.colour_layout:ColourLayout",
    "lbp": f"{__name__}.lbp:LocalBinaryPatterns",
    "glcm": f"{__name__}.glcm:Cooccurrence",
    "gabor": f"{__name__}.gabor:GaborBank",
    "wavelets": f"{__name__}.wavelets:WaveletEnergies",
    "spectrum": f"{__name__}.spectrum:RingsAndWedges",
    "hog": f"{__name__}.hog:OrientedGradients",
    "strokes": f"{__name__}.strokes:Strokes",
    "straight_strokes": f"{__name__}.straight_strokes:StraightStrokes",
    "hu": f"{__name__}.hu:HuMoments",
    "zernike": f"{__name__}.zernike:ZernikeMoments",
    "hahn": f"{__name__}.hahn:HahnMoments",
    "chain_code": f"{__name__}.chain_code:ChainCode",
    "fourier_contour": f"{__name__}.fourier_contour:FourierContour",
    "arcs": f"{__name__}.arcs:Arcs",
    "skeleton": f"{__name__}.skeleton:SkeletonStatistics",
    "region": f"{__name__}.region:RegionMeasures",
    "pixels": f"{__name__}.pixels:Pixels",
}
