"""The relocalisation report."""
