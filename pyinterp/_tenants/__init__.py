"""Models, tenants, weights files, and the Python half of <pyinterp/deploy.h>."""
