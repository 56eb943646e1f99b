/* The native method of Loopback.java. Its types are JNI's, which spares the build a JDK. */
#include <stdint.h>

#include "loopback.h"

void Java_Loopback_write(void *env, void *class, uint8_t unmap_target);

void Java_Loopback_write(void *env, void *class, uint8_t unmap_target)
{
	(void)env;
	(void)class;
	loopback_write(unmap_target);
}
