package shell_test

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events/line"
	"qalsh/runner/shell"
)

var (
	generatedLines = flag.Int("lines", 150, "how many generated lines to compare with bash")
	seed           = flag.Int64("seed", 1, "the seed of the generated lines")
)

// effects is all that can be seen of a line, but for the wording of errors.
type effects struct {
	Stdout    string
	Complains bool
	Status    int
	Dir       string
	Env       map[string]string
	Files     map[string]string
}

// twins runs a line in bash and in the checked shell, in the same folder laid out afresh.
type twins struct {
	*chat
	bash string
}

func newTwins(t *testing.T) twins {
	w := twins{newChat(t, shell.Checked), peer(t, "bash")}
	w.request.Scope.Read = []string{"/"}
	w.stdin = "input\n"
	return w
}

func (w twins) reset() {
	if err := os.RemoveAll(w.root); err != nil {
		w.t.Fatal(err)
	}
	plant(w.t, w.root, map[string]string{
		"a.txt": "alpha\n", "b.txt": "beta\ngamma\n", "two words": "spaced\n", ".dot": "dot\n", ".txt": "", "[x]": "", "-n": "", "é": "",
		"sub/c.txt": "c\n", "sub/deep/d.log": "d\n", "home/h.txt": "h\n", "link": "->sub/deep", "dangling": "->nowhere",
	})
}

func (w twins) files() map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(w.root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(name)
			found[strings.TrimPrefix(name, w.root)] = withoutErrors(string(content))
		}
		return nil
	})
	return found
}

// withoutErrors hides the wording of a shell's own messages, wherever they were sent.
func withoutErrors(text string) string {
	for _, prefix := range []string{"bash: ", "qalsh: "} {
		for {
			before, rest, found := strings.Cut(text, prefix)
			if !found {
				break
			}
			_, after, _ := strings.Cut(rest, "\n")
			text = before + "<error>\n" + after
		}
	}
	return text
}

func environment(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		if name, value, set := strings.Cut(entry, "="); set {
			env[name] = value
		} else {
			delete(env, name)
		}
	}
	maps.DeleteFunc(env, func(name, _ string) bool { return slices.Contains([]string{"PWD", "OLDPWD", "SHLVL", "_"}, name) })
	return env
}

func (w twins) inBash(text string) effects {
	w.reset()
	state := w.outside + "/state"
	// The checked shell has no echo or printf of its own.
	setup := fmt.Sprintf(`enable -n echo printf test [ kill; trap '{ pwd; /usr/bin/env -0; } >"%s"' EXIT`, state)
	cmd := exec.Command(w.bash, "--norc", "-c", setup+"\n"+text)
	var stdout, stderr strings.Builder
	cmd.Args[0], cmd.Dir, cmd.Env = "bash", w.root, w.request.BaseEnv
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(w.stdin), &stdout, &stderr
	_ = cmd.Run() // its status is compared
	report, _ := os.ReadFile(state)
	dir, env, _ := strings.Cut(string(report), "\n")
	return effects{withoutErrors(stdout.String()), stderr.Len() > 0, cmd.ProcessState.ExitCode(), dir, environment(strings.Split(env, "\x00")), w.files()}
}

// compare reports whether the checked shell took the line.
func (w twins) compare(text string) bool {
	w.t.Helper()
	if _, err := line.Parse(text); err != nil {
		return false
	}
	w.reset()
	w.request.State.Dir, w.request.State.Previous, w.request.State.Env = w.root, "", nil
	ours := w.run(text)
	if ours.Refusal != nil {
		return false
	}
	got := effects{withoutErrors(ours.stdout), ours.stderr != "", ours.Exit.Code, ours.State.Dir, environment(slices.Concat(w.request.BaseEnv, ours.State.Env)), w.files()}
	want := w.inBash(text)
	for field := range reflect.TypeFor[effects]().Fields() {
		if g, b := reflect.ValueOf(got).FieldByIndex(field.Index), reflect.ValueOf(want).FieldByIndex(field.Index); !reflect.DeepEqual(g.Interface(), b.Interface()) {
			w.t.Errorf("%q: %s differs\nchecked %#v\n   bash %#v", text, field.Name, g, b)
		}
	}
	return true
}

func TestChosenLinesBehaveAsInBash(t *testing.T) {
	w := newTwins(t)
	for _, text := range []string{
		`A=' x  y '; printf '[%s]' $A "$A" ""$A"" a${A}b $NONE "$NONE" $NONE'' \$A '$A' "\$A \a \\ \"" $ "$" a#b ""#c $A#d`,
		`printf '[%s]' $'a\tb\x41\101\u00e9\'' $"a b" a\ b {} {a} x@{1}..x@{2} '{a,b}' \`,
		"printf '[%s]' a\\\nb \"c\\\nd\" 'e\\\nf' # comment\n\nprintf x",
		`printf '[%s]' * .* *.txt ?txt [a-b].txt [!a].txt [[:alpha:]].txt '[x]' \[x] [x [z-a] "*".txt nomatch* ./*/ */. */*/d.log */c.txt sub//* link/../* */../a.t?t dang*`,
		`G='*.txt s*/*'; printf '[%s]' $G "$G" "sub"/* ~/* $PWD/a*; G='\*'; printf '[%s]' $G`,
		`A=~/x:~:a~; printf '[%s]' "$A" ~ ~/ "~" \~ ~"" a~ a=~/x:~ --a=~ a:~; HOME=/h; printf '[%s]' ~; cat <<<~/x:~`,
		`A=1; A=2 B=$A printenv A B; printenv A; echo $? $A; export A; A+=3; printenv A; export A=4 C=$A D; D=5; unset A LANG; TERM=vt100`,
		`unset TERM; TERM=x; printenv TERM; A=1 :; echo "[$A]"; A='x  y'; export B=$A C=*; HOME=sub cd; pwd`,
		`cd sub | cat; export A=1 | cat; exit 3 | cat; B=1 | cat; pwd | cat; echo "$A$B"; true | exit 4`,
		`cd link; pwd; pwd -P; cat ../c.txt <../c.txt; echo ../*; cd ..; pwd; cd -; echo $OLDPWD; cd -P .; pwd; cd; pwd`,
		`cd -; cd nowhere; echo $?; cd a.txt; cd nowhere/..; cd sub home; cd -x; echo $?; cd ''; cd link/../deep; pwd; cd -- ..`,
		`false; exit`, `exit 259; echo no`, `exit -1`, `exit x; echo no`, `exit 1 2; echo no`, `exit 5 >nowhere/f; echo on`,
		`false && echo a || echo b; true || echo c && echo d; false; false || echo $?; echo $?`,
		`ls a.txt nowhere >o 2>&1; ls a.txt nowhere 2>&1 >p; ls nowhere &>q; ls nowhere &>>q; ls nowhere >&r; ls nowhere |& wc -l; echo x >|o`,
		`ls a.txt nowhere 3>&1 1>&2 2>&3 | wc -c; echo a >/dev/stderr; ls nowhere 2>/dev/stdout; cat </dev/null; cat </dev/stdin; echo b >&3`,
		`echo a >one >two; echo b >three <nowhere >four; echo $?; >five; echo c >sub; echo d >''; echo e >*.txt; echo f >a.t*; echo g >dangling`,
		`F='x y'; echo a >$F; echo b >"$F"; echo c >$NONE; N=/dev/null; echo d >$N; A=old; A=new printenv A >$A; B=bare >$B; C=1 <nowhere; echo $C`,
		`cd sub >out; pwd >out; cd nowhere 2>/dev/null; cd .. <nowhere; pwd`,
		"A=v; cat <<E; cat <<'F'; cat <<\\G\n$A \\$A \"\\\" '$A' \\\\ ~ *\\\n joined\nE\n$A \\$A \\\nF\n$A\nG\ncat <<E\nE\nA=w cat <<E\n$A\nE",
		"A='\tv'; cat <<-E | wc -c; cat <<-\"F\"\n\t\tone\n\t$A\ttwo\n \tthree\n\tE\n\t$A\n\t\n\tF",
		`A='x  *'; cat <<<$A; cat <<<*; cat <<<''; cat <a.txt <<<last; echo no | cat <b.txt`,
		`yes | head -n1; echo $?; seq 100000 | tee all | wc -l; wc -l; wc -l; sh -c 'kill -USR1 $$' 2>/dev/null | cat`,
		`no-such-program; echo $?; ./nowhere 2>/dev/null; echo $?; ./a.txt; echo $?; ./sub; echo $?; ''; no-such-program | wc -l; [ -d sub ]`,
	} {
		if !w.compare(text) {
			_, err := line.Parse(text)
			t.Errorf("%q was refused: %v %v", text, err, w.run(text).Refusal)
		}
	}
}

func TestGeneratedLinesBehaveAsInBash(t *testing.T) {
	w, g := newTwins(t), generator{rand.New(rand.NewSource(*seed))}
	taken := 0
	for range *generatedLines {
		if w.compare(g.line()) {
			taken++
		}
	}
	if taken < *generatedLines/2 {
		t.Errorf("only %d of %d lines were compared", taken, *generatedLines)
	}
}

// generator writes lines that stay in their folder and whose outcome no race decides.
type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.Intn(len(choices))] }

func (g generator) some(most int, separator string, one func() string) string {
	items := make([]string, 1+g.Intn(most))
	for i := range items {
		items[i] = one()
	}
	return strings.Join(items, separator)
}

func (g generator) name() string { return g.pick("A", "B", "C", "TERM") }

func (g generator) word() string {
	return g.some(3, "", func() string {
		return g.pick("x", "a", ".txt", "sub", "/", "=", ":", "-", "é", "#", "!", "{", "}", "]", "[a-c]", "[!a]", "*", "?", "~", "~/", "A=",
			"$A", "${B}", "$C", `"$A"`, `"a $B b"`, "$?", "${TERM}", `""`, "''", "' '", `' p  q '`, `'*'`, `"\$\\\"\a"`, `\*`, `\ `, `\\`, `\'`, `$'\t'`, `'*.txt sub/*'`)
	})
}

func (g generator) assignment() string { return g.name() + g.pick("=", "=", "=", "+=") + g.word() }

func (g generator) redirection() string {
	return g.pick(">out", ">>out", ">out2", "2>err", "2>>err", "&>both", "&>>both", "2>&1", ">&2", ">/dev/null", "2>/dev/null",
		"<a.txt", "<~/h.txt", "<nowhere", "</dev/null", ">nowhere/out", ">sub/out", "<<<"+g.word())
}

func (g generator) command() string {
	switch g.Intn(10) {
	case 0, 1:
		return g.some(2, " ", g.assignment)
	case 2:
		return g.pick("export "+g.some(2, " ", g.assignment), "export "+g.name(), "unset "+g.name())
	case 3:
		return g.pick("cd sub", "cd link", "cd deep", "cd", "cd -", "cd ~/..", "cd -P link", "cd link/..", "cd s*", "pwd", "pwd -P")
	case 4:
		return g.pick("true", "false", ":", "no-such-program", "ls -d . nowhere", "cat", "printenv A B", "exit 3", "echo $PWD $OLDPWD")
	case 5:
		return g.some(2, " ", g.assignment) + " printenv " + g.name()
	}
	return "printf '[%s]' " + g.some(4, " ", g.word)
}

func (g generator) pipeline() string {
	command := g.command()
	switch g.Intn(8) {
	case 0:
		return command + g.pick(" | cat", " |& cat", " | cat | cat")
	case 1:
		return ": | " + command
	case 2, 3:
		return command + " " + g.some(2, " ", g.redirection)
	}
	return command
}

// jumble tries the corners of quoting, a character at a time.
func (g generator) jumble() string {
	return g.pick("A='x  *'; ", "") + g.pick("printf '[%s]' ", "printf '[%s]' ", "export B=", "cat <<<", "cat <<E\n", "cat <<-E\n", "cat <<'E'\n") +
		g.some(8, "", func() string {
			return g.pick(`\`, `\`, `\`, `'`, `"`, `""`, "1 $", "$A", "${A}", "A", "E", " ", "\t", "\n", "\n", "#", "{", "}", ",", "~", "=", ":", "*", "[", "]", "1")
		}) + "\nE"
}

func (g generator) line() string {
	if g.Intn(4) == 0 {
		return g.jumble()
	}
	text := g.pipeline()
	for range g.Intn(6) {
		text += g.pick("; ", "; ", "\n", " && ", " || ") + g.pipeline()
	}
	if g.Intn(4) == 0 {
		body := g.some(3, "\n", func() string { return g.pick("", "\t", " ") + g.word() })
		text += "; cat <<" + g.pick("", "-") + g.pick("END", "'END'") + "\n" + body + "\nEND"
	}
	return text
}
