"""Tell which one a picture shows: which eye, which face, which character."""
