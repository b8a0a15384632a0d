package shell

import (
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"qalsh/events"
)

type variable struct {
	value         string
	set, exported bool
}

// variables are a shell's variables: the chat's own over those that every command starts with.
type variables struct {
	base map[string]string
	own  map[string]variable
}

func loadVariables(base, changes []string) variables {
	v := variables{base: parseEnv(base), own: make(map[string]variable, len(changes))}
	for _, entry := range changes {
		if name, value, set := strings.Cut(entry, "="); syntax.ValidName(name) {
			v.own[name] = variable{value: value, set: set, exported: set}
		}
	}
	return v
}

func parseEnv(entries []string) map[string]string {
	env := make(map[string]string, len(entries))
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok && syntax.ValidName(name) {
			env[name] = value
		}
	}
	return env
}

func (v variables) clone() variables { return variables{v.base, maps.Clone(v.own)} }

func (v variables) get(name string) variable {
	if own, ok := v.own[name]; ok {
		return own
	}
	value, ok := v.base[name]
	return variable{value: value, set: ok, exported: ok}
}

// environ is what a command sees.
func (v variables) environ() []string {
	var env []string
	for name, value := range v.base {
		if _, changed := v.own[name]; !changed {
			env = append(env, name+"="+value)
		}
	}
	for name, own := range v.own {
		if own.set && own.exported {
			env = append(env, name+"="+own.value)
		}
	}
	slices.Sort(env)
	return env
}

// changes is what turns the base into environ, in the form of events.Shell.
// Over a profile, whose variables are not known here, every export and unset may be a change.
func (v variables) changes(overProfile bool) []string {
	var changes []string
	for name, own := range v.own {
		base, inBase := v.base[name]
		switch {
		case own.set && own.exported:
			if overProfile || !inBase || base != own.value {
				changes = append(changes, name+"="+own.value)
			}
		case inBase || overProfile && own == variable{}:
			changes = append(changes, name)
		}
	}
	slices.Sort(changes)
	return changes
}

// fit refuses variables that have outgrown a shell.
func (v variables) fit() *events.Refusal {
	size := 0
	for name, own := range v.own {
		size += len(name) + len(own.value)
	}
	if size <= MaxStateBytes && len(v.own) <= MaxVariables {
		return nil
	}
	return events.Refuse(events.StageRun, events.CodeExpansion,
		"a shell holds at most %d variables and %d bytes in them: unset some, or keep large values in files", MaxVariables, MaxStateBytes)
}
