"""Images with boxes or masks, as labelling tools save them."""
