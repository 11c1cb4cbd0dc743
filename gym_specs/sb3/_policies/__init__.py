"""Our networks in the shapes that SB3's algorithms take."""
