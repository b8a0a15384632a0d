package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// operands accepts from least to most arguments, and shows the command's form otherwise.
func operands(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		form := cmd.Parent().CommandPath() + " " + cmd.Use
		switch {
		case len(args) < least:
			return fmt.Errorf("too few arguments: write `%s`", form)
		case len(args) > most:
			return fmt.Errorf("unexpected argument %s: write `%s`, and quote what holds spaces", text.Quote(args[most]), form)
		}
		return nil
	}
}

const unlimited = math.MaxInt

// group makes a command that only holds others.
func group(cmd *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(commands...)
	cmd.Args = knownSubcommand
	cmd.RunE = func(*cobra.Command, []string) error {
		var names []string
		for _, sub := range commands {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
	}
	return cmd
}

// knownSubcommand refuses the word that cobra found no command for.
func knownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %s (did you mean %s?)", text.Quote(args[0]), near[0])
	}
	return fmt.Errorf("unknown command %s", text.Quote(args[0]))
}

// optional returns an argument that may have been left out, or "".
func optional(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// nameFlag defines a flag that names a device or an agent. An empty value, as
// from an unset variable, is an error and not the default.
func nameFlag(flags *pflag.FlagSet, into *string, role identity.Role, name, usage string) {
	flags.Func(name, usage, func(value string) error {
		*into = value
		return identity.CheckName(role, value)
	})
}

// idFlag defines a flag that takes a request's id.
func idFlag(flags *pflag.FlagSet, into *string, name, usage string) {
	flags.Func(name, usage, func(value string) error {
		*into = value
		return events.CheckID(value)
	})
}

// wholeFlag defines a flag that takes a whole number, such as cents or a line's, from least up.
func wholeFlag(flags *pflag.FlagSet, name string, least int64, usage string, set func(int64)) {
	flags.Func(name, usage, func(value string) error {
		n, err := parseWhole(value, least)
		set(n)
		return err
	})
}

// parseWhole reads decimal alone, where pflag would take 010 for eight.
func parseWhole(value string, least int64) (int64, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < least || n > events.MaxCents {
		return 0, fmt.Errorf("use a whole number from %d to %d", least, int64(events.MaxCents))
	}
	return n, nil
}

func parseCents(value string, least int64) (int64, error) {
	n, err := parseWhole(value, least)
	if err != nil {
		return 0, fmt.Errorf("%s is not an amount in cents: %w", text.Quote(value), err)
	}
	return n, nil
}

// timeoutFlag defines --timeout. It never rounds to 0, which would mean the policy's default.
func timeoutFlag(flags *pflag.FlagSet, into *events.Millis) {
	flags.Func("timeout", "stop the command after this many `SECONDS`, such as 2.5 (default: the policy's)", func(value string) error {
		seconds, err := strconv.ParseFloat(value, 64)
		if inRange := seconds > 0 && seconds <= events.MaxTimeLimit.Seconds(); err != nil || !inRange {
			return fmt.Errorf("use a number of seconds above 0, up to %.0f", events.MaxTimeLimit.Seconds())
		}
		*into = max(events.Millis(math.Round(seconds*1000)), 1)
		return nil
	})
}

func parseTTL(value string) (events.Millis, error) {
	ttl, err := parseLength(value, events.MaxTimeLimit)
	if err != nil {
		return 0, errors.New("use a length of time from 1s to 30d, such as 15m, 12h or 7d")
	}
	return events.MillisOf(ttl), nil
}

// parseLength reads a Go duration, or a number of days such as 7d, from a second up.
func parseLength(value string, longest time.Duration) (time.Duration, error) {
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(value, "d"); ok && !strings.ContainsAny(days, "hms") {
		value, unit = days+"h", 24
	}
	length, err := time.ParseDuration(value)
	if err == nil && (length > longest/unit || length <= 0 || length*unit < time.Second) {
		err = strconv.ErrRange
	}
	return length * unit, err
}
