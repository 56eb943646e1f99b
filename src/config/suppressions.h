/* The text of suppressions.txt. The build puts it in the library, which so needs no path to it. */
#ifndef SV_CONFIG_SUPPRESSIONS_H
#define SV_CONFIG_SUPPRESSIONS_H

extern const char sv_shipped_suppressions[];

#endif
