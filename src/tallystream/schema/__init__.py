"""From a project file to tables: compiling it, and planning and applying changes."""
