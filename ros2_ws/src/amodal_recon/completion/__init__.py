"""Prediction of the surfaces that no sensor saw."""
