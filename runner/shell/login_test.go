package shell_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/runner/shell"
)

// eachLogin runs a test with bash and with dash, for a user who has the given profile.
func eachLogin(t *testing.T, mode shell.Mode, profile string, test func(*testing.T, *chat)) {
	for _, name := range []string{"bash", "dash"} {
		t.Run(name, func(t *testing.T) {
			c := newChat(t, mode)
			c.request.LoginShell, c.request.User = peer(t, name), "deploy"
			plant(t, c.root, map[string]string{"home/.profile": profile, "sub/": ""})
			test(t, c)
		})
	}
}

func TestTheChatIsRestoredAfterTheProfile(t *testing.T) {
	const profile = "export OWN=profile SHARED=profile GONE=profile NOW=$$; cd /; echo banner; cat; alias trap=false exec=false; set -eu"
	for _, mode := range []shell.Mode{shell.LoginRaw, shell.LoginJudged} {
		eachLogin(t, mode, profile, func(t *testing.T, c *chat) {
			c.stdin = "input\n"
			got := c.expect(`cd sub; export SHARED=hunter2; unset GONE; cat; exit 3`, "input\n", 3)
			if want := []string{"GONE", "SHARED=hunter2"}; !slices.Equal(got.State.Env, want) || !strings.Contains(got.stderr, "banner") {
				t.Errorf("kept %q, want %q; stderr %q", got.State.Env, want, got.stderr)
			}
			c.expect(`/bin/pwd; ONCE=1 printenv OWN SHARED GONE USER ONCE`, c.root+"/sub\nprofile\nhunter2\ndeploy\n1\n", 1)
			for _, process := range c.started {
				if strings.Contains(strings.Join(slices.Concat(process.Argv, process.Env), " "), "hunter2") {
					t.Errorf("the shell was started with the value: %q", process.Argv)
				}
			}
		})
	}
}

func TestLoginPathKeepsBothOrders(t *testing.T) {
	for _, mode := range []shell.Mode{shell.LoginRaw, shell.LoginJudged} {
		eachLogin(t, mode, "PATH=/own:/usr/bin:/bin:/games", func(t *testing.T, c *chat) {
			c.request.Path = "/node's *:/go:/usr/bin:/between:/bin:relative:/last"
			if got := c.expect(`printenv PATH`, "/own:/node's *:/go:/usr/bin:/between:/bin:/games:/last\n", 0); len(got.State.Env) > 0 {
				t.Errorf("kept %q", got.State.Env)
			}
		})
	}
}

func TestRawLinesRunAsWritten(t *testing.T) {
	eachLogin(t, shell.LoginRaw, "", func(t *testing.T, c *chat) {
		c.expect("for i in 1 2; do echo $(echo $i) $#; done # end", "1 0\n2 0\n", 0)
		c.expect("sleep 60 & echo up", "up\n", 0)
		c.expect(`no-such-program`, "", 127)
		c.expect(`echo (`, "", 2)
		c.expect(`export ODD="$(printf '\377\r')"; PATH=/nowhere; pwd() { :; }; cd sub; set -eCux; exec 8>eight 9>nine; false`, "", 1)
		c.expect(`pwd; echo "$ODD" $PATH`, c.root+"/sub\n\xff\r /nowhere\n", 0)
		c.holds("sub/eight", "")
		c.holds("sub/nine", "")
		if len(c.steps) > 0 {
			t.Errorf("a raw line was judged: %+v", c.steps)
		}
	})
}

func TestStateThatCannotBeCapturedStaysAsItWas(t *testing.T) {
	eachLogin(t, shell.LoginRaw, "", func(t *testing.T, c *chat) {
		before := c.expect(`export A=1`, "", 0).State
		for ending, why := range map[string]string{
			`exec true`:     "exec",
			`trap : EXIT`:   "trap",
			`kill -KILL $$`: "killed",
			`export B C; B="$(printf %100000s)" C="$B"`: "at most",
		} {
			got := c.run(`cd sub; export A=2; ` + ending)
			if !reflect.DeepEqual(got.State, before) || len(got.Notes) != 1 || !strings.Contains(got.Notes[0], why) {
				t.Errorf("%s: state %.80v, notes %q", ending, got.State, got.Notes)
			}
		}
	})
	eachLogin(t, shell.LoginRaw, "exit 0", func(t *testing.T, c *chat) {
		if got := c.run(`echo hi`); len(got.Notes) != 1 || !strings.Contains(got.Notes[0], "profile") {
			t.Errorf("notes %q", got.Notes)
		}
	})
}

func TestJudgedWordsStayWords(t *testing.T) {
	eachLogin(t, shell.LoginJudged, "printf() { touch new; }", func(t *testing.T, c *chat) {
		c.judge = refuseWord("bad")
		c.expect(`A="'; touch new; '"; printf '[%s]' "$A" '$(touch new)' '' '*' $'a\nb' | cat`, "['; touch new; '][$(touch new)][][*][a\nb]", 0)
		c.expect(`ls -d sub nowhere 3>&1 1>&2 2>&3 | wc -l`, "1\n", 0)
		c.expect(`ls /proc/self/fd`, newChat(t, shell.Checked).run(`ls /proc/self/fd`).stdout, 0)
		c.expect(`cp /bin/echo sub/-e; cd sub; ./-e copied`, "copied\n", 0)
		c.refuses(`A=bad; touch new | echo $A`, events.CodeDenied, "denied")
		c.lacks("new")
		c.lacks("sub/new")
	})
}

func TestAShellThatTakesNoLinesIsStoodInFor(t *testing.T) {
	for _, own := range []string{"/usr/sbin/nologin", "/usr/bin/fish"} {
		c := newChat(t, shell.LoginRaw)
		c.request.LoginShell = own
		if got := c.expect(`A=1; echo $A`, "1\n", 0); len(got.Notes) != 1 || !strings.Contains(got.Notes[0], own) {
			t.Errorf("notes %q", got.Notes)
		}
	}
}
