/* Tells a service manager that the mount is usable, as sd_notify(3) describes. */
#pragma once

/*
 * Returns a socket connected to $NOTIFY_SOCKET, or -1 if there is none. It removes the variable, so
 * that no child speaks for the service; call it before there are threads.
 */
int service_connect(void);

/* Takes -1 too. */
void service_announce_ready(int manager);
