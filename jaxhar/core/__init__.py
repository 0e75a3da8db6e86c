"""What every other package needs: errors, command-line helpers, plug-ins and safe file access."""
