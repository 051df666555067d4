"""What every package stands on: errors, settings, files, tables of text, and spaces."""
