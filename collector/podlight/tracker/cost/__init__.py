"""Prices attempts and Airflow's own pods, and stores what they cost."""
