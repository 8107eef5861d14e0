from . import stored as stored, suspects as suspects
