"""The marking: an invertible map from columns to variables, and which variables are marked."""
