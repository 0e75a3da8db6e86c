"""What users read: terminal output, progress, tables, figures and the HTML report."""
