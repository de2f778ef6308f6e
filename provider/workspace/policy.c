#include "provider/workspace/policy.h"

#include <errno.h>
#include <sys/param.h>

#define RETRY_DELAY (5 * SECOND)
#define FIRST_RENEWAL MINUTE /* late enough to keep mounting quick */
#define RENEWAL_INTERVAL DAY

void vigil_begin(struct vigil *vigil, msec_t now)
{
    *vigil = (struct vigil){.used = now, .counted = now - 1, .renew_at = now + FIRST_RENEWAL};
}

/* With no use and nobody inside, nothing can start, so an empty census stays true. */
static bool is_known_empty(const struct vigil *vigil)
{
    return vigil->census == CENSUS_EMPTY && vigil->counted > vigil->used;
}

void vigil_note_census(struct vigil *vigil, enum census census, msec_t began)
{
    if (!is_known_empty(vigil))
        vigil->empty_since = began;
    vigil->census = census;
    vigil->counted = began;
}

void vigil_note_renewal(struct vigil *vigil, msec_t now)
{
    vigil->renew_at = now + RENEWAL_INTERVAL;
}

void vigil_note_failure(struct vigil *vigil, msec_t now)
{
    vigil->rest_until = now + RETRY_DELAY;
}

/* Work may end just after a census, so this is how late sleep can come. */
static msec_t census_interval(struct terms terms)
{
    return MAX(MIN(terms.sleep_after / 10, 30 * SECOND), terms.connected ? 200 : SECOND);
}

static enum duty next_idle_duty(const struct vigil *vigil, struct terms terms, msec_t *due)
{
    if (vigil->used == NEVER || (terms.sleep_after == NEVER && !terms.connected)) {
        *due = NEVER;
        return DUTY_NONE;
    }
    if (is_known_empty(vigil)) {
        *due = msec_add(vigil->empty_since, terms.sleep_after);
        return DUTY_SLEEP;
    }
    if (vigil->counted > vigil->used)
        *due = vigil->counted + census_interval(terms);
    else
        *due = vigil->used + (terms.connected ? SETTLING_TIME : census_interval(terms));
    return DUTY_CENSUS;
}

enum duty policy_next_duty(const struct vigil *vigil, struct terms terms, struct moment now,
                           msec_t *delay)
{
    msec_t due;
    enum duty duty = next_idle_duty(vigil, terms, &due);
    if (vigil->renew_at < due) {
        duty = DUTY_RENEW;
        due = vigil->renew_at;
    }
    if (terms.deadline != NEVER && terms.deadline - now.wall <= MAX(due - now.steady, 0)) {
        duty = DUTY_EXPIRE;
        due = now.steady + terms.deadline - now.wall;
    }
    *delay = MAX(MAX(due, vigil->rest_until) - now.steady, 0);
    return duty;
}

msec_t policy_stop_time(msec_t deadline, msec_t now)
{
    return deadline == NEVER ? now + UNREACHED_LIMIT : deadline;
}

bool policy_is_collectable(msec_t deadline, msec_t grace, msec_t now)
{
    return msec_add(deadline, grace) <= now;
}

msec_t policy_latest_deadline(msec_t created, msec_t max_lifetime)
{
    msec_t latest = msec_add(created, max_lifetime);
    return latest == NEVER ? NEVER : (latest + SECOND - 1) / SECOND * SECOND;
}

int policy_move_deadline(struct deadline wish, msec_t present, msec_t latest, msec_t now,
                         msec_t *deadline, struct cause *why)
{
    msec_t wanted;
    int error = deadline_resolve(wish, now, present, &wanted, why);
    if (error)
        return error;
    if (wanted > latest && wanted > now && wanted != present)
        return fail(why, -ERANGE, "%s is beyond max_lifetime; the latest is %s",
                    format_time(wanted).text, format_time(latest).text);

    /* Or else writing "now" again and again would put off the collector for good. */
    *deadline = wanted <= now ? MIN(wanted, present) : wanted;
    return 0;
}
