package line_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"qalsh/events/line"
)

func parse(t *testing.T, src string) []line.Command {
	t.Helper()
	script, err := line.Parse(src)
	if err != nil {
		t.Fatalf("%q: %v", src, err)
	}
	return script.Commands
}

func TestParseFlattensALine(t *testing.T) {
	var got []string
	for _, c := range parse(t, "A=1 ls -l | wc && export B=2 C || unset D\nE=3; cat <<F |& env G=4 cat; >x\nbody\nF") {
		got = append(got, fmt.Sprintf("%s %v %v builtin=%t piped=%t %q", c.Text, c.Assigns, c.Unsets, c.Builtin, c.Piped, c.Then))
	}
	want := []string{
		`A=*** ls -l [A] [] builtin=false piped=false "|"`,
		`wc [] [] builtin=false piped=true "&&"`,
		`export B=*** C [B C] [] builtin=true piped=false "||"`,
		`unset D [] [D] builtin=true piped=false ";"`,
		`E=*** [E] [] builtin=true piped=false ";"`,
		`cat <<F [] [] builtin=false piped=false "|"`,
		`env G=*** cat [] [] builtin=false piped=true ";"`,
		`>x [] [] builtin=true piped=false ""`,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestWordsSayWhatTheyAre(t *testing.T) {
	for text, want := range map[string]string{
		`'a|b'`: "literal a|b", `a\ "b"$'\x41'`: "literal a bA", `"*"`: "literal *", `\~`: "literal ~", `[`: "literal [", `{}`: "literal {}",
		`HEAD~1`: "literal HEAD~1", `a=b`: "literal a=b", `''`: "literal ",
		`*.go`: "glob", `a[bc]`: "glob", `$A/*`: "glob", `$A`: "other", `"${A}"`: "other", `$?`: "other", `~/x`: "other", `a=~`: "other",
	} {
		word, got := parse(t, "echo "+text)[0].Words[1], "other"
		if word.Literal {
			got = "literal " + word.Value
		} else if word.Glob {
			got = "glob"
		}
		if got != want || word.Text != text {
			t.Errorf("%s is %q, written %q; want %q", text, got, word.Text, want)
		}
	}
}

func TestRedirectsSayWhatTheyNeed(t *testing.T) {
	for text, want := range map[string][]line.Access{
		">f": {line.Write}, "2>>f": {line.Write}, ">&f": {line.Write, line.None}, "&>$F": {line.Write, line.None}, "<f": {line.Read},
		"2>&1": {line.None}, "</dev/null": {line.None}, `>"/dev/stderr"`: {line.None}, ">/dev/null/../sda": {line.Write},
		"<<<x": {line.Here}, "<<E\nx\nE": {line.Here},
	} {
		var got []line.Access
		for _, redirect := range parse(t, "cat "+text)[0].Redirects {
			if got = append(got, redirect.Access); redirect.Stdin != (text[0] == '<') {
				t.Errorf("%s: Stdin is %t", text, redirect.Stdin)
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s needs %v, want %v", text, got, want)
		}
	}
}

func TestOtherFormsAreRefusedByName(t *testing.T) {
	for form, lines := range map[string][]string{
		"command substitution": {"echo $(id)", "echo `id`", `echo "a $(id)"`, "A=$(echo hunter2)", "cat <<E\n$(id)\nE", "cat >$(id)", "cat <<<$(id)", "echo ${ id;}"},
		"process substitution": {"cat <(id)"},
		"arithmetic":           {"echo $((1))", "echo $[1]", "((1))", "let a=1"},
		"a loop":               {"for i in a; do A=hunter2; done", "while :; do :; done", "until :; do :; done", "select a in b; do :; done"},
		"an if":                {"if :; then :; fi"},
		"a case":               {"case a in a) :;; esac"},
		"a subshell":           {"(A=hunter2 id)", "a | (b)"},
		"a group":              {"{ id; }"},
		"a function":           {"f() { id; }", "function f { id; }"},
		"a background":         {"A=hunter2 a & b", "a && b &"},
		"negation":             {"! a", "a && ! b | c"},
		"time":                 {"time a"},
		"coprocess":            {"coproc a"},
		"[[":                   {"[[ a ]]"},
		"brace expansion":      {"echo {a,b}", "echo x{1..3}", "echo {a,{b}}", `echo {"a",$B}`, "export A={hunter2,b}"},
		"extended glob":        {"ls !(a)"},
		"with an operator":     {"echo ${A:-b}", "echo ${A:=hunter2}", "echo ${#A}", "echo ${!A}", "echo ${A/a/b}", "echo ${A:1}", "echo ${A@P}"},
		"an array":             {"A=(hunter2)", "A[0]=hunter2", "echo ${A[0]}", "export A=(hunter2)"},
		"needs expanding":      {"$A", `"$A" b`, "~/x", "./*.sh", "export $A", "export -p", `export "A=hunter2"`},
		"special parameter":    {"echo $$", "echo $1", `echo "$@"`, "echo $!", "echo $#"},
		"only a real shell":    {"echo $RANDOM", "rm -r /tmp/$UID"},
		"a change to":          {"IFS=: a", "export IFS", "unset IFS", "PWD=/", "CDPATH=/", "OPTIND=hunter2", "BASH_ENV=x a"},
		"the builtin":          {"source f", ". f", "eval A=hunter2", "exec a", "set -e", "alias a=b", "trap a 0", "read A", `"eval" a`, "command a", "declare A=hunter2", "umask 0"},
		"export":               {"export", `\export A=hunter2`, "A=1 export B=hunter2"},
		"unset":                {"unset $A", "unset -f a", "A=1 unset B"},
		"~name":                {"ls ~root", "ls ~+", "ls ~:a", "A=x:~hunter2"},
		"descriptor":           {"a >&-", "a 9>f", "a 0>f", "a >&0", "a {fd}>f", "a 3<f", "a 1<<<x", "a 2>&f", "a >&''"},
		"redirection":          {"a <>f", "a <&1", "a" + strings.Repeat(" >f", line.MaxRedirects+1)},
		">&":                   {"a >&$B"},
		"delimiter":            {"cat <<'E'F\nx\nEF", "cat <<E\n${A}E\nE"},
		"comment":              {"echo a # b \\\necho c", "A=1 # b \\\necho c", "a | # b \\\nc"},
		`\c`:                   {`echo $'\cA'`},
		"syntax error":         {"echo 'a", "a &&", "A='hunter2", "A=$((1 hunter2))", "cat <<E", "echo \xff", "echo ${(U)a}"},
		"after a $":            {"echo $\\\nA"},
		"NUL":                  {"a\x00b"},
		"carriage return":      {"a\r\nb"},
		"an empty line":        {"", " # nothing"},
		"commands in a line":   {strings.Repeat("a;", line.MaxCommands+1), strings.Repeat("a&&", 40_000) + "a"},
		"commands in a pipe":   {strings.Repeat("a|", line.MaxPipeline) + "a"},
		"a line this long":     {strings.Repeat("a", line.MaxBytes+1)},
		"nesting":              {strings.Repeat("(", line.MaxBytes), strings.Repeat("$(", 60_000), strings.Repeat("if ", 40_000), "echo $((" + strings.Repeat("!", 100_000)},
	} {
		for _, src := range lines {
			_, err := line.Parse(src)
			refused, ok := errors.AsType[*line.Error](err)
			if !ok || !strings.Contains(refused.Form, form) || strings.Contains(refused.Message, "hunter2") || len(refused.Message) > 500 {
				t.Errorf("%.60q: got %v, want it to name %s and no value", src, err, form)
			}
		}
	}
}

func TestAnErrorShowsThePartAtFault(t *testing.T) {
	_, err := line.Parse("echo a $(A=1 touch \x1bm)")
	const want = "the checked shell does not take command substitution, $(…) or `…`, as in \"$(A=*** touch \\x1bm)\": " +
		"run that command first, then write its result into the next line"
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestBracketsInALongDocumentAreNotNesting(t *testing.T) {
	body := strings.Repeat("f({[\n", 20_000)
	if got := parse(t, "cat <<'E'\n"+body+"E")[0].Redirects[0].Target; got.Value != body {
		t.Errorf("the body has %d bytes, want %d", len(got.Value), len(body))
	}
}

func TestSplitFindsEveryCommand(t *testing.T) {
	for src, want := range map[string]string{
		`A=1 r\m -rf "a b" | wc`:                      `[["rm" "-rf" "a b"] ["wc"]]`,
		`for i in a; do echo "$(t'ou'ch $i)"; done &`: `[["echo" "$(t'ou'ch $i)"] ["touch" "$i"]]`,
		"export A=`id`; cat <<E\n$(who)\nE":           "[[\"export\" \"A=`id`\"] [\"id\"] [\"cat\"] [\"who\"]]",
		"if A=1 'rm' x; then (reboot\n":               `[["rm" "x"] ["reboot"]]`,
	} {
		if got := fmt.Sprintf("%q", line.Split(src)); got != want {
			t.Errorf("%s: got %s, want %s", src, got, want)
		}
	}
}
