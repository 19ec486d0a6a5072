"""The recurrent architecture."""
