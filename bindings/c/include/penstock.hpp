// penstock for C++17: handles that close themselves, and times from std::chrono.
//
// Each call is the function of penstock.h that has its name, and any threads may make it at once.
// A take returns a Verdict and never throws. Any other call throws penstock::Error when it fails,
// as it does on a handle that was moved from.

#ifndef PENSTOCK_HPP
#define PENSTOCK_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "penstock.h"

namespace penstock {

using Duration = std::chrono::nanoseconds;
/// A moment in Unix time, or on a timeline of your own.
using Time = std::chrono::time_point<std::chrono::system_clock, Duration>;
/// A moment, or by default the current one on the limit's clock.
using When = std::optional<Time>;
/// Value-initialize it for the defaults: `Options options{};`.
using Options = penstock_options;
/// What a group takes from one member. `Limit::cost` and `Table::cost` make one.
using Cost = penstock_cost;
/// Value-initialize it for a full bucket: `MeterState state{};`.
using MeterState = penstock_meter_state;

/// A failed call. `what()` names the cause.
class Error : public std::runtime_error {
public:
    explicit Error(const penstock_error& error)
        : std::runtime_error(error.message), code_(error.code), os_error_(error.os_error) {}

    penstock_code code() const noexcept { return code_; }
    /// The system's errno, or zero.
    int os_error() const noexcept { return os_error_; }

private:
    penstock_code code_;
    int os_error_;
};

namespace detail {

/// Any duration in whole nanoseconds, rounded up: zero if it is negative, and capped at 285 years.
template <class Rep, class Period>
std::uint64_t nanos(std::chrono::duration<Rep, Period> length) noexcept {
    constexpr double longest_seconds = 9e9;
    const double seconds = std::chrono::duration<double>(length).count();
    if (!(seconds > 0)) return 0;
    if (seconds > longest_seconds) return static_cast<std::uint64_t>(longest_seconds * 1e9);
    return static_cast<std::uint64_t>(std::chrono::ceil<Duration>(length).count());
}

/// A moment before the origin counts as the origin.
inline std::uint64_t stamp(When when) noexcept {
    if (!when) return PENSTOCK_NOW;
    const auto count = when->time_since_epoch().count();
    return count < 0 ? 0 : static_cast<std::uint64_t>(count);
}

inline Duration duration(std::uint64_t ns) noexcept {
    constexpr auto longest = static_cast<std::uint64_t>(Duration::max().count());
    return Duration(static_cast<Duration::rep>(ns < longest ? ns : longest));
}

/// C would see only what comes before a NUL, and so another path or rule.
inline const char* text(const std::string& given) {
    if (given.find('\0') == std::string::npos) return given.c_str();
    throw Error({PENSTOCK_ERROR_INVALID_INPUT, 0, "a path or a rule cannot hold a NUL"});
}

/// Calls a function whose last argument is an error, and throws that.
template <class Function, class... Arguments>
auto call(Function function, Arguments... arguments) {
    penstock_error error;
    auto result = function(arguments..., &error);
    if (!result) throw Error(error);
    return result;
}

template <auto close>
struct Closer {
    template <class Handle>
    void operator()(Handle* handle) const noexcept { close(handle); }
};

} // namespace detail

class Verdict;

/// Takes each of the `count` costs in an array, or none.
inline Verdict try_acquire_all(const Cost* costs, std::size_t count, When now = {}) noexcept;

/// Blocks until it can take each of the `count` costs in an array. All are taken, or none.
inline Verdict acquire_all(const Cost* costs, std::size_t count,
                           Duration timeout = Duration::max()) noexcept;

/// The answer to a take. It is true if the permits were granted.
class [[nodiscard]] Verdict {
public:
    explicit operator bool() const noexcept { return granted_; }
    /// Why it was refused. After a grant, this is none of the named reasons.
    penstock_reason reason() const noexcept { return why_.reason; }
    const char* message() const noexcept {
        return granted_ ? "granted" : penstock_reason_text(why_.reason);
    }
    /// How long until the permits are there. It is empty if waiting cannot help.
    std::optional<Duration> retry_after() const noexcept {
        if (why_.retry_after_ns == PENSTOCK_FOREVER) return std::nullopt;
        return detail::duration(why_.retry_after_ns);
    }
    /// In a group, the index of the cost that was refused for longest.
    std::size_t member() const noexcept { return why_.member; }

private:
    friend class Limit;
    friend class Table;
    friend class Meter;
    friend Verdict try_acquire_all(const Cost*, std::size_t, When) noexcept;
    friend Verdict acquire_all(const Cost*, std::size_t, Duration) noexcept;

    Verdict() = default;

    /// Calls a function of penstock.h whose last argument is a refusal.
    template <class Function, class... Arguments>
    static Verdict of(Function function, Arguments... arguments) noexcept {
        Verdict verdict;
        verdict.granted_ = function(arguments..., &verdict.why_);
        return verdict;
    }

    penstock_denied why_{};
    bool granted_ = false;
};

/// How much of a limit is used. See penstock_usage. `paused_for` is `Duration::max()` during a stop.
struct Usage {
    std::uint64_t used, limit, remaining;
    Duration reset_after, paused_for;
};

namespace detail {

template <class Function, class... Arguments>
Usage usage(Function function, Arguments... arguments) {
    penstock_usage usage;
    call(function, arguments..., &usage);
    return {usage.used, usage.limit, usage.remaining, duration(usage.reset_after_ns),
            duration(usage.paused_for_ns)};
}

} // namespace detail

/// The time of tick `n` at `hz` ticks a second.
inline Time tick(std::uint64_t n, std::uint32_t hz) noexcept {
    return Time(detail::duration(penstock_tick(n, hz)));
}

/// One limit, of this process alone or of all that open its file. It moves, and does not copy.
class Limit {
public:
    /// Joins the limit at `path`, or first makes it. A changed `rule` is put in force.
    static Limit open(const std::string& path, const std::string& rule, Options options = {}) {
        return Limit(
            detail::call(penstock_open_with, detail::text(path), detail::text(rule), &options));
    }
    /// Joins the limit at `path`, whatever its rule. It never makes a file.
    static Limit attach(const std::string& path) {
        return Limit(detail::call(penstock_attach, detail::text(path)));
    }
    static Limit in_process(const std::string& rule) {
        return Limit(detail::call(penstock_open, nullptr, detail::text(rule)));
    }

    Verdict try_acquire(std::uint64_t n = 1) const noexcept {
        return Verdict::of(penstock_try_acquire, get(), n);
    }
    Verdict try_acquire_at(std::uint64_t n, Time now) const noexcept {
        return Verdict::of(penstock_try_acquire_at, get(), n, detail::stamp(now));
    }
    /// Blocks until it has the permits. It refuses only if waiting cannot help.
    Verdict acquire(std::uint64_t n = 1) const noexcept {
        return Verdict::of(penstock_acquire, get(), n, PENSTOCK_FOREVER);
    }
    /// It refuses as soon as it is known that the permits will not come in time.
    template <class Rep, class Period>
    Verdict acquire(std::uint64_t n, std::chrono::duration<Rep, Period> timeout) const noexcept {
        return Verdict::of(penstock_acquire, get(), n, detail::nanos(timeout));
    }

    Time now() const noexcept { return Time(detail::duration(penstock_now(get()))); }
    Usage usage(When now = {}) const {
        return detail::usage(penstock_get_usage, get(), detail::stamp(now));
    }
    void charge(std::uint64_t n, When now = {}) const {
        detail::call(penstock_charge, get(), n, detail::stamp(now));
    }
    void refund(std::uint64_t n, When now = {}) const {
        detail::call(penstock_refund, get(), n, detail::stamp(now));
    }
    void adopt_used(std::uint64_t used, When now = {}) const {
        detail::call(penstock_adopt_used, get(), used, detail::stamp(now));
    }
    /// Grants nothing before `until`. `end_pause` or `reset` ends that early, and `resume` does not.
    void pause_until(Time until) const {
        detail::call(penstock_pause_until, get(), detail::stamp(until));
    }
    void end_pause() const { detail::call(penstock_end_pause, get()); }
    /// Stops the limit, as an operator does. Only `resume` ends the stop.
    void pause() const { detail::call(penstock_pause, get()); }
    void resume() const { detail::call(penstock_resume, get()); }
    void reset(When now = {}) const { detail::call(penstock_reset, get(), detail::stamp(now)); }
    std::string rule() const {
        penstock_rule rule;
        detail::call(penstock_get_rule, get(), &rule);
        return rule.text;
    }
    void set_rule(const std::string& rule, When now = {}) const {
        detail::call(penstock_set_rule, get(), detail::text(rule), detail::stamp(now));
    }
    void flush() const { detail::call(penstock_flush, get()); }

    /// This limit's part in a `try_acquire_all`.
    Cost cost(std::uint64_t n) const noexcept { return {n, get(), nullptr, nullptr, 0, 0}; }
    /// The handle, for penstock.h. This object still owns it.
    const penstock_limit* get() const noexcept { return handle_.get(); }

private:
    explicit Limit(penstock_limit* handle) noexcept : handle_(handle) {}

    std::unique_ptr<penstock_limit, detail::Closer<penstock_close>> handle_;
};

/// A token bucket for each key, at the quota of the tier that each call names. A key is any bytes.
class Table {
public:
    using Key = std::string_view;
    using Tiers = std::vector<std::string>;

    /// Joins the table at `path`, or first makes it. What a file that exists holds wins.
    static Table open(const std::string& path, const Tiers& tiers,
                      std::size_t capacity, Options options = {}) {
        return make(detail::text(path), tiers, capacity, options);
    }
    /// Joins the table at `path`, whatever its tiers. It never makes a file.
    static Table attach(const std::string& path, Options options = {}) {
        return Table(detail::call(penstock_table_attach, detail::text(path), &options));
    }
    static Table in_process(const Tiers& tiers, std::size_t capacity,
                            Options options = {}) {
        return make(nullptr, tiers, capacity, options);
    }

    Verdict try_acquire(Key key, std::size_t tier, std::uint64_t n) const noexcept {
        return Verdict::of(penstock_table_try_acquire, get(), key.data(), key.size(), tier, n);
    }
    Verdict try_acquire_at(Key key, std::size_t tier, std::uint64_t n, Time now) const noexcept {
        return Verdict::of(penstock_table_try_acquire_at, get(), key.data(), key.size(), tier, n,
                           detail::stamp(now));
    }
    Verdict acquire(Key key, std::size_t tier, std::uint64_t n) const noexcept {
        return acquire(key, tier, n, Duration::max());
    }
    template <class Rep, class Period>
    Verdict acquire(Key key, std::size_t tier, std::uint64_t n,
                    std::chrono::duration<Rep, Period> timeout) const noexcept {
        return Verdict::of(penstock_table_acquire, get(), key.data(), key.size(), tier, n,
                           detail::nanos(timeout));
    }

    Time now() const noexcept { return Time(detail::duration(penstock_table_now(get()))); }
    Usage usage(Key key, std::size_t tier, When now = {}) const {
        return detail::usage(penstock_table_get_usage, get(), key.data(), key.size(), tier,
                             detail::stamp(now));
    }
    void charge(Key key, std::size_t tier, std::uint64_t n, When now = {}) const {
        on_key(penstock_table_charge, key, tier, n, detail::stamp(now));
    }
    void refund(Key key, std::size_t tier, std::uint64_t n, When now = {}) const {
        on_key(penstock_table_refund, key, tier, n, detail::stamp(now));
    }
    void reset(Key key, std::size_t tier, When now = {}) const {
        on_key(penstock_table_reset, key, tier, detail::stamp(now));
    }
    void pause_until(Key key, Time until) const {
        on_key(penstock_table_pause_until, key, detail::stamp(until));
    }
    void end_pause(Key key) const { on_key(penstock_table_end_pause, key); }
    std::uint64_t pauses_lost() const noexcept { return penstock_table_pauses_lost(get()); }
    void ban(Key key, Time until = Time::max(), When now = {}) const {
        on_key(penstock_table_ban, key, detail::stamp(until), detail::stamp(now));
    }
    void unban(Key key, When now = {}) const {
        on_key(penstock_table_unban, key, detail::stamp(now));
    }
    std::string quota(std::size_t tier) const {
        penstock_rule quota;
        detail::call(penstock_table_get_quota, get(), tier, &quota);
        return quota.text;
    }
    void set_quota(std::size_t tier, const std::string& quota, When now = {}) const {
        detail::call(penstock_table_set_quota, get(), tier, detail::text(quota), detail::stamp(now));
    }
    void flush() const { detail::call(penstock_table_flush, get()); }

    /// A key's part in a `try_acquire_all`. It borrows the key's bytes.
    Cost cost(Key key, std::size_t tier, std::uint64_t n) const noexcept {
        return {n, nullptr, get(), key.data(), key.size(), tier};
    }
    /// The handle, for penstock.h. This object still owns it.
    const penstock_table* get() const noexcept { return handle_.get(); }

private:
    explicit Table(penstock_table* handle) noexcept : handle_(handle) {}

    static Table make(const char* path, const Tiers& tiers, std::size_t capacity, Options options) {
        std::vector<const char*> texts;
        for (const auto& tier : tiers) texts.push_back(detail::text(tier));
        return Table(detail::call(penstock_table_open, path, texts.data(), texts.size(), capacity,
                                  &options));
    }

    template <class Function, class... Arguments>
    void on_key(Function function, Key key, Arguments... arguments) const {
        detail::call(function, get(), key.data(), key.size(), arguments...);
    }

    std::unique_ptr<penstock_table, detail::Closer<penstock_table_close>> handle_;
};

inline Verdict try_acquire_all(const Cost* costs, std::size_t count, When now) noexcept {
    return Verdict::of(penstock_try_acquire_all, costs, count, detail::stamp(now));
}

/// Takes each cost, or none: `try_acquire_all({orders.cost(1), weight.cost(20)})`.
inline Verdict try_acquire_all(std::initializer_list<Cost> costs, When now = {}) noexcept {
    return try_acquire_all(costs.begin(), costs.size(), now);
}

inline Verdict acquire_all(const Cost* costs, std::size_t count, Duration timeout) noexcept {
    return Verdict::of(penstock_acquire_all, costs, count, detail::nanos(timeout));
}

/// Waits for each cost: `acquire_all({orders.cost(1), weight.cost(20)}, 1s)`.
inline Verdict acquire_all(std::initializer_list<Cost> costs,
                           Duration timeout = Duration::max()) noexcept {
    return acquire_all(costs.begin(), costs.size(), timeout);
}

/// A token bucket's rule, for states that you keep. Only one thread at a time may use each state.
class Meter {
public:
    explicit Meter(const std::string& quota)
        : handle_(detail::call(penstock_meter_new, detail::text(quota))) {}

    Verdict try_acquire_at(MeterState& state, std::uint64_t n, Time now) const noexcept {
        return Verdict::of(penstock_meter_try_acquire_at, get(), &state, n, detail::stamp(now));
    }
    Usage usage(const MeterState& state, Time now) const {
        return detail::usage(penstock_meter_get_usage, get(), &state, detail::stamp(now));
    }
    void charge(MeterState& state, std::uint64_t n, Time now) const {
        detail::call(penstock_meter_charge, get(), &state, n, detail::stamp(now));
    }
    void refund(MeterState& state, std::uint64_t n, Time now) const {
        detail::call(penstock_meter_refund, get(), &state, n, detail::stamp(now));
    }

    /// The handle, for penstock.h. This object still owns it.
    const penstock_meter* get() const noexcept { return handle_.get(); }

private:
    std::unique_ptr<penstock_meter, detail::Closer<penstock_meter_free>> handle_;
};

} // namespace penstock

#endif // PENSTOCK_HPP
