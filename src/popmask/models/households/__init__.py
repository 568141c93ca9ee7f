"""Synthetic households, in the manner of simPop (Templ et al., 2017)."""
