"""What any program needs: words for people, tables, whole files and progress reports."""
