"""This package finds log files and follows their rotation. It knows nothing of Airflow."""
