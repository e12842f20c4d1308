"""This package sends lines to any receiver of OTLP logs. Podlight does not read them back."""
