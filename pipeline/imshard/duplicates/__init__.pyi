from . import stored as stored
