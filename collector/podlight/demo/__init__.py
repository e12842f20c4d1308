"""`podlight demo`: a real Airflow, agent and exporter on one machine."""
